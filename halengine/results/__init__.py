"""What a run gives back: its tables, findings, manifest and output folder."""
