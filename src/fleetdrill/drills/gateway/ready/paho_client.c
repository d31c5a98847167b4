/* Publishes each line of standard input. Arguments: the client id, and the broker's URL. */
#include <MQTTAsync.h>
#include <stdio.h>
#include <string.h>

int main(int argc, char **argv) {
    MQTTAsync client;
    MQTTAsync_createOptions create = MQTTAsync_createOptions_initializer;
    MQTTAsync_connectOptions connect = MQTTAsync_connectOptions_initializer;
    static char topic[256], line[65536];

    create.sendWhileDisconnected = 1;
    create.allowDisconnectedSendAtAnyTime = 1;
    connect.cleansession = 0;
    connect.automaticReconnect = 1;
#ifdef MAX_BUFFERED_MESSAGES
    create.maxBufferedMessages = MAX_BUFFERED_MESSAGES;
#endif
#ifdef MAX_RETRY_INTERVAL
    connect.maxRetryInterval = MAX_RETRY_INTERVAL;
#endif
    if (argc != 3
        || MQTTAsync_createWithOptions(&client, argv[2], argv[1], MQTTCLIENT_PERSISTENCE_DEFAULT,
                                       NULL, &create)
        || MQTTAsync_connect(client, &connect)) {
        fputs("cannot start the client\n", stderr);
        return 1;
    }
    snprintf(topic, sizeof topic, "sensors/%s", argv[1]);
    while (fgets(line, sizeof line, stdin)) {
        int code = MQTTAsync_send(client, topic, (int)strcspn(line, "\n"), line, 1, 0, NULL);
        if (code != MQTTASYNC_SUCCESS)
            fprintf(stderr, "not sent: %s\n", MQTTAsync_strerror(code));
    }
    return 0;
}
