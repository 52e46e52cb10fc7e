"""What a network is made of, what that costs, and the power that it draws. See docs/design.md."""
