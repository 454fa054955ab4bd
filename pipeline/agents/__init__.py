"""What the Pipecat service and the LiveKit plugin share."""
