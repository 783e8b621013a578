#include "common/sql/name.h"

static bool same_letter(char left, char right)
{
    return left == right || ((left ^ right) == ' ' && g_ascii_isalpha(left));
}

bool name_equal(struct text left, struct text right)
{
    if (left.size != right.size)
        return false;
    /* From the end, where the names in one table differ most. */
    for (size_t i = left.size; i > 0; i--) {
        if (!same_letter(left.data[i - 1], right.data[i - 1]))
            return false;
    }
    return true;
}

static bool matches(struct text pattern, struct text name, bool ignores_case)
{
    size_t in_pattern = 0;
    size_t after_star = 0;
    size_t star_end = 0;
    for (size_t in_name = 0; in_name < name.size;) {
        if (in_pattern < pattern.size && pattern.data[in_pattern] == '*') {
            after_star = ++in_pattern;
            star_end = in_name;
        } else if (in_pattern < pattern.size &&
                   (ignores_case ? same_letter(pattern.data[in_pattern], name.data[in_name])
                                 : pattern.data[in_pattern] == name.data[in_name])) {
            in_pattern++;
            in_name++;
        } else if (after_star > 0) {
            in_pattern = after_star;
            in_name = ++star_end;
        } else {
            return false;
        }
    }
    while (in_pattern < pattern.size && pattern.data[in_pattern] == '*')
        in_pattern++;
    return in_pattern == pattern.size;
}

bool name_matches(struct text pattern, struct text name)
{
    return matches(pattern, name, true);
}

bool name_matches_exactly(struct text pattern, struct text name)
{
    return matches(pattern, name, false);
}

bool name_patterns_overlap(struct text left, struct text right)
{
    if (!name_has_wildcard(left))
        return name_matches(right, left);
    if (!name_has_wildcard(right))
        return name_matches(left, right);
    /* Each one's stars can take in the other's middle, so only the two ends have to agree. */
    for (size_t i = 0; left.data[i] != '*' && right.data[i] != '*'; i++) {
        if (!same_letter(left.data[i], right.data[i]))
            return false;
    }
    for (size_t i = 1; left.data[left.size - i] != '*' && right.data[right.size - i] != '*'; i++) {
        if (!same_letter(left.data[left.size - i], right.data[right.size - i]))
            return false;
    }
    return true;
}

struct text name_take_last_part(struct text *name)
{
    const char *dot = name->size > 0 ? memrchr(name->data, '.', name->size) : NULL;
    size_t start = dot ? (size_t)(dot - name->data) + 1 : 0;
    struct text part = name->size > 0 ? (struct text){name->data + start, name->size - start} : TEXT("");
    name->size = dot ? start - 1 : 0;
    return part;
}
