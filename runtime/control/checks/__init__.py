"""What must hold of a manifest, its folder and its code before any work is submitted."""
