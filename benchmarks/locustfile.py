"""Locust's side of the load comparison: one unacknowledged message for each connection."""

import os

from gevent.event import Event
from locust import task
from locust.contrib.mqtt import MqttUser


class Publisher(MqttUser):
    host = "127.0.0.1"
    port = int(os.environ["MQTT_PORT"])
    use_loop_selectors = True

    def on_start(self):
        while not self.client.is_connected():
            Event().wait(0.1)

    @task
    def publish(self):
        self.client.publish("load/locust", bytes(96), qos=1).wait_for_publish()
