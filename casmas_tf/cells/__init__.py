"""Cell specs, the cells they describe, and the encoders that unroll them."""
