"""Photos and frames: their files, and the features that pretrained image models give."""
