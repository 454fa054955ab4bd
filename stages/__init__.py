"""The stages that audio flows through, and the messages between them."""
