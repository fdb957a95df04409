"""Records to arrays: the grain pipeline, augmentation and self-blending."""
