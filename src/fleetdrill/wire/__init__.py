"""What crosses MQTT: topics, messages and the block codec. No I/O."""
