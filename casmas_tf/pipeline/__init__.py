"""The stages that commands share: search, choose, train, compare and export."""
