"""Writing triangle meshes."""
