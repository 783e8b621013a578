#include "common/binlog/character_set.h"

#include <glib.h>

static const struct character_set {
    const char *name, *iconv_name;
    /* What iconv gives where MySQL has another character, or none, as a class of a regular expression. */
    const char *differences;
    bool lacks_ascii;
} sets[] = {
    {"armscii8", "ARMSCII-8", .differences = "[\u055A\u0587\u058A]"},
    {"ascii", .iconv_name = "ASCII"},
    {"big5", "BIG5",
     .differences =
         "[\\x80\u00AF\u02CD\u2027\u20AC\u2215\u2295\u2299\u2550-\u2593\u5341\u5345\uF6B1-\uF848\uFE51\uFE68"
         "\uFF0F\uFF3C\uFF5E\uFFE0-\uFFE5]"},
    {"cp1250", .iconv_name = "CP1250"},
    {"cp1251", .iconv_name = "CP1251"},
    {"cp1256", "CP1256", .differences = "[\u0679\u0688\u0691\u06A9\u06BA\u06BE\u06C1\u06D2]"},
    {"cp1257", .iconv_name = "CP1257"},
    {"cp850", .iconv_name = "CP850"},
    {"cp852", .iconv_name = "CP852"},
    {"cp866", "CP866", .differences = "[\u00A4\u2116]"},
    {"cp932", .iconv_name = "CP932"},
    {"dec8", .iconv_name = "DEC-MCS"},
    {"eucjpms", "EUC-JP-MS", .differences = "[\\x80-\\x9F]"},
    {"euckr", .iconv_name = "UHC"},
    {"gb18030", "GB18030",
     .differences =
         "[\u9FB4-\u9FBB\uFE10-\uFE19\U00020087\U00020089\U000200CC\U000215D7\U0002298F\U000241FE]"},
    {"gb2312", .iconv_name = "GB2312"},
    {"gbk", "GBK", .differences = "\u20AC"},
    {"geostd8", "GEORGIAN-PS", .differences = "[\\x80-\\x9F\u00E6-\u02DC\u2122]"},
    {"greek", "ISO-8859-7", .differences = "[\u037A\u2018\u2019\u20AC\u20AF]"},
    {"hebrew", "ISO-8859-8", .differences = "\u00AF"},
    {"hp8", .iconv_name = "HP-ROMAN8"},
    {"keybcs2", .iconv_name = "ASCII"},
    {"koi8r", .iconv_name = "KOI8-R"},
    {"koi8u", "KOI8-U", .differences = "\u2219"},
    {"latin2", .iconv_name = "ISO-8859-2"},
    {"latin5", .iconv_name = "ISO-8859-9"},
    {"latin7", .iconv_name = "ISO-8859-13"},
    {"macce", .iconv_name = "MAC-CENTRALEUROPE"},
    {"macroman", "MACINTOSH", .differences = "[\u0394\uE01E]"},
    {"sjis", "SJIS", .differences = "[\u00A5\u203E\uFF3C]"},
    {"swe7", "SEN_850200_C", "[\\x7F\u00A4]", .lacks_ascii = true},
    {"tis620", .iconv_name = "TIS-620"},
    {"ucs2", "UCS-2BE", .lacks_ascii = true},
    {"ujis", "EUC-JP", .differences = "[\\x80-\\x9F\uFF3C\uFF5E]"},
    {"utf16", "UTF-16BE", .lacks_ascii = true},
    {"utf16le", "UTF-16LE", .lacks_ascii = true},
    {"utf32", "UTF-32BE", .lacks_ascii = true},
};

static bool is_ascii(struct text text)
{
    for (size_t i = 0; i < text.size; i++) {
        if (text.data[i] & 0x80)
            return false;
    }
    return true;
}

static bool has_difference(const struct character_set *set, struct text text)
{
    g_autoptr(GRegex) differences = set->differences ? g_regex_new(set->differences, 0, 0, NULL) : NULL;
    return differences && g_regex_match_full(differences, text.data, (gssize)text.size, 0, 0, NULL, NULL);
}

/* It is CP1252, except that the five bytes which that lacks stand for themselves. */
static struct text from_latin1(struct text text, struct arena *arena)
{
    static const gunichar2 upper[] =
        u"\u20AC\x81\u201A\u0192\u201E\u2026\u2020\u2021\u02C6\u2030\u0160\u2039\u0152\x8D\u017D\x8F"
        u"\x90\u2018\u2019\u201C\u201D\u2022\u2013\u2014\u02DC\u2122\u0161\u203A\u0153\x9D\u017E\u0178";
    char *out = arena_allocate(arena, 3 * text.size);
    size_t size = 0;
    for (size_t i = 0; i < text.size; i++) {
        unsigned char byte = (unsigned char)text.data[i];
        size +=
            (size_t)g_unichar_to_utf8(byte >= 0x80 && byte < 0xA0 ? upper[byte - 0x80] : byte, out + size);
    }
    return (struct text){out, size};
}

bool character_set_to_utf8(const char *name, struct text *text, struct arena *arena)
{
    if (g_str_has_prefix(name, "utf8") || strcmp(name, "binary") == 0)
        return true;
    if (strcmp(name, "latin1") == 0) {
        *text = is_ascii(*text) ? *text : from_latin1(*text, arena);
        return true;
    }
    const struct character_set *set = sets;
    while (set < sets + G_N_ELEMENTS(sets) && strcmp(set->name, name) != 0)
        set++;
    if (set == sets + G_N_ELEMENTS(sets))
        return false;
    if (!set->lacks_ascii && is_ascii(*text))
        return true;
    gsize size;
    char *converted = g_convert(text->data, (gssize)text->size, "UTF-8", set->iconv_name, NULL, &size, NULL);
    if (!converted || has_difference(set, (struct text){arena_adopt(arena, converted, g_free), size}))
        return false;
    *text = (struct text){converted, size};
    return true;
}
