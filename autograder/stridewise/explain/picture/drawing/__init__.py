"""A scene as a PNG, drawn with Pillow."""
