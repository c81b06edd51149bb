"""From a file to the network's input: decoding, colour and framing."""
