"""The members of a text model that read the pretrained encoder."""
