"""Publishes each line of standard input."""

import sys

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

name, port = sys.argv[1], int(sys.argv[2])
client = Client(CallbackAPIVersion.VERSION2, name, clean_session=False)
client.connect_async("127.0.0.1", port)
client.loop_start()
for line in sys.stdin:
    client.publish(f"sensors/{name}", line.rstrip("\n"), qos=1)
