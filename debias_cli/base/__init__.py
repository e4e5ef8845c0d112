"""What every other package needs: errors, files, devices, batches and the task."""
