"""`piewfctl doctor`: reports what a launch from a folder would find wrong, without storing or paying for anything."""
