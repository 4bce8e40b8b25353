"""What a launch from a folder would find, and all that is wrong there. Nothing is run, stored or paid for."""
