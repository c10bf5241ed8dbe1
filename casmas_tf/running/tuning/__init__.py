"""The trials of `casmas tune`, and the tuner that picks them."""
