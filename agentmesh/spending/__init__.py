"""What turns cost: prices, daily budgets, and the totals that reports read."""
