"""Another application, on another client: publishes `user.create`, and prints the `welcome.sent` that comes back."""

import json
import os

import pika

exchange = os.environ["EXCHANGE_NAME"]
channel = pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_HOST"])).channel()
channel.exchange_declare(exchange, "topic", durable=True)
queue = channel.queue_declare("", exclusive=True).method.queue
channel.queue_bind(queue, exchange, "welcome.*")
channel.basic_publish(exchange, "user.create", '{"name": "Zoë"}'.encode(), pika.BasicProperties(headers={"tries": 2}))

method, properties, body = next(channel.consume(queue, inactivity_timeout=60))
fields = [method.routing_key, body.decode(), properties.content_type, properties.delivery_mode, bool(properties.message_id)]
print(json.dumps(fields))
