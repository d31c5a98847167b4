"""Ways to carry messages: in memory, through paho, and the brokers that a drill starts."""
