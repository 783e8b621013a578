#include <stdio.h>

#include "worker/changes/producers.h"

#define USE_JSON "set value.converter=org.apache.kafka.connect.json.JsonConverter"
#define SIGNATURE(bytes) bytes, sizeof(bytes) - 1

static const struct {
    const char *start;
    size_t start_size;
    size_t least_size;
    const char *description;
} encodings[] = {
    {SIGNATURE("Obj\x01"), 4, "an Avro container; " USE_JSON},
    {SIGNATURE("\xC3\x01"), 10, "an Avro object; " USE_JSON},
    {SIGNATURE("\x18\x07\x2A"), 3, "Canal's Protobuf; set canal.mq.flatMessage=true"},
    {SIGNATURE("\x10\x01\x18\x07"), 4, "Canal's Protobuf; set canal.mq.flatMessage=true"},
    {SIGNATURE("\x03\x00"), 18, "Avro or Protobuf framed for the AWS Glue schema registry; " USE_JSON},
    {SIGNATURE("\x03\x05"), 18, "Avro or Protobuf framed for the AWS Glue schema registry; " USE_JSON},
    {SIGNATURE("\x00"), 5,
     "Avro, Protobuf or JSON Schema framed for a Confluent or Apicurio schema registry; " USE_JSON},
    {SIGNATURE("\x01"), 17,
     "Avro, Protobuf or JSON Schema framed for a Confluent schema registry; " USE_JSON},
    {SIGNATURE("\xAC\xED"), 4, "a serialized Java object; send it with Kafka's StringSerializer"},
    {SIGNATURE("\xFF\xFE"), 2, "UTF-16 text; write it as UTF-8"},
    {SIGNATURE("\xFE\xFF"), 2, "UTF-16 text; write it as UTF-8"},
    {SIGNATURE("Struct{"), 7, "Kafka Connect's StringConverter text; " USE_JSON},
};

bool foreign_encoding_refuse(struct text bytes, const char *expected, struct error *error)
{
    for (size_t i = 0; i < G_N_ELEMENTS(encodings); i++) {
        if (bytes.size >= encodings[i].least_size &&
            text_starts_with(bytes, (struct text){encodings[i].start, encodings[i].start_size}))
            return error_set(error, "the message is not JSON but %s", encodings[i].description);
    }
    enum { SHOWN = 8 };
    char hex[3 * SHOWN + 1] = "";
    for (size_t i = 0; i < MIN(bytes.size, SHOWN); i++)
        snprintf(hex + 3 * i, 4, " %02x", (unsigned char)bytes.data[i]);
    return error_set(error, "the message is not %s; its first bytes are%s", expected, hex);
}
