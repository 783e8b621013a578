#include "common/redis/slot.h"

#include <glib.h>
#include <pthread.h>

static uint16_t crc_table[256];

/* CRC-16/XMODEM, as the Cluster specification has it. */
__attribute__((constructor)) static void fill_crc_table(void)
{
    for (unsigned byte = 0; byte < 256; byte++) {
        unsigned crc = byte << 8;
        for (int bit = 0; bit < 8; bit++)
            crc = crc & 0x8000 ? crc << 1 ^ 0x1021 : crc << 1;
        crc_table[byte] = (uint16_t)crc;
    }
}

static struct text hashed_part(struct text key)
{
    const char *open = key.size > 0 ? memchr(key.data, '{', key.size) : NULL;
    const char *close = open ? memchr(open, '}', key.size - (size_t)(open - key.data)) : NULL;
    return close && close > open + 1 ? (struct text){open + 1, (size_t)(close - open - 1)} : key;
}

int redis_slot_of(struct text key)
{
    struct text hashed = hashed_part(key);
    uint16_t crc = 0;
    for (size_t i = 0; i < hashed.size; i++)
        crc = (uint16_t)(crc << 8) ^ crc_table[crc >> 8 ^ (unsigned char)hashed.data[i]];
    return crc % REDIS_SLOTS;
}

static char tags[REDIS_SLOTS][REDIS_TAG_SIZE];

static void find_tags(void)
{
    for (int number = 0, missing = REDIS_SLOTS; missing > 0; number++) {
        char tag[REDIS_TAG_SIZE] = {0};
        int slot = redis_slot_of((struct text){tag, (size_t)g_snprintf(tag, sizeof tag, "%d", number)});
        if (!tags[slot][0]) {
            memcpy(tags[slot], tag, sizeof tag);
            missing--;
        }
    }
}

const char *redis_tag_for_slot(int slot)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, find_tags);
    return tags[slot];
}

void slot_set_add_all(struct slot_set *set, const struct slot_set *more)
{
    for (size_t i = 0; i < G_N_ELEMENTS(set->words); i++)
        set->words[i] |= more->words[i];
}
