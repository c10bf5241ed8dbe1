"""The pretrained encoder of `--embeddings`: a BERT-family model that several members share."""
