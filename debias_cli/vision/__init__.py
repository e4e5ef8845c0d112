"""All that is particular to images. Other packages reach it through `data.modality.Modality`."""
