"""The compiled inner loops of the layers and optimisers. They do not check shapes; their callers must."""
