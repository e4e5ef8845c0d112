"""The code that is specific to images. Most packages use it through `data.modality.Modality`."""
