"""The pictures that `watch` draws, and the screen that it keeps them on."""
