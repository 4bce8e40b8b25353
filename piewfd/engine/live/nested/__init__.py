"""Operations that ask for others: registered functions, `workflow()` and agents with children."""
