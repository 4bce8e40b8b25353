"""The display of `piewfctl watch`: its lines, its two views and the terminal screen that shows them."""
