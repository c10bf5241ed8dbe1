"""How a trained model of texts takes more rows and classes, without its earlier rows."""
