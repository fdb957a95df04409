"""What a dataset is: its clips, their groups and splits, its builder and its name."""
