"""Words, shortens and classifies failures for those who are told of them."""
