/* The functions that the driver supplies to kernels: those behind printf and assert. */
#include <stdarg.h>
#include <stdio.h>

#include "ptx/run/machine.h"

enum { MAX_FIELD_WIDTH = 1 << 16, MAX_STRING = 1 << 16, ASSERTION_PART = 160 };

/* One thread's call. */
typedef struct {
    Warp *warp;
    const Instruction *in;
    unsigned lane;
    uint64_t list; /* the address of printf's next argument */
    int consumed;
} Call;

static uint64_t argument(const Call *call, unsigned index) {
    const Warp *warp = call->warp;
    if (index + 1 >= source_count(call->in))
        ptx_fault(call->warp, call->in, call->lane, PTX_RUN_INVALID_PC, "a call lacks arguments");
    const Operand *operand = &call->in->operands[call->in->dest_count + 1 + index];
    Row scratch;
    uint64_t value = read_operand(warp, operand, scratch)[call->lane];
    if (operand->kind != OPERAND_FRAME) return value;
    uint64_t stored = 0;
    if (operand->index)
        memcpy(&stored, stack_at(warp, call->lane, value), operand->index < 8 ? operand->index : 8);
    return stored;
}

static void give_result(const Call *call, uint32_t value) {
    const Warp *warp = call->warp;
    const Operand *result = &call->in->operands[0];
    if (!call->in->dest_count) return;
    if (result->kind != OPERAND_FRAME) warp->frame[result->index][call->lane] = value;
    else if (result->index >= sizeof value)
        memcpy(stack_at(warp, call->lane, warp->running.stack_base + result->value), &value,
               sizeof value);
}

static uint64_t read_memory(const Call *call, uint64_t address, unsigned size) {
    Row addresses;
    uint8_t *places[WARP_SIZE];
    uint64_t value = 0;
    addresses[call->lane] = address;
    ptx_locate(call->warp, call->in, addresses, lane_bit(call->lane), size, ACCESS_READ, places);
    memcpy(&value, places[call->lane], size);
    return value;
}

static char read_char(const Call *call, uint64_t address) { return read_memory(call, address, 1); }

static size_t string_length(const Call *call, uint64_t address, size_t limit) {
    size_t length = 0;
    while (length < limit && read_char(call, address + length)) length++;
    return length;
}

static uint64_t next_value(Call *call, unsigned size) {
    call->list = align_up(call->list, size) + size;
    call->consumed++;
    return read_memory(call, call->list - size, size);
}

__attribute__((format(printf, 2, 3))) static void append(Grid *grid, const char *format, ...) {
    for (;;) {
        size_t room = grid->text_capacity - grid->text_length;
        va_list arguments;
        va_start(arguments, format);
        int length = vsnprintf(room ? grid->text + grid->text_length : NULL, room, format, arguments);
        va_end(arguments);
        if (length < 0) return;
        if ((size_t)length < room) {
            grid->text_length += length;
            return;
        }
        size_t capacity = 2 * (grid->text_capacity + length + 1);
        grid->text = ptx_resize(grid, grid->text, capacity);
        grid->text_capacity = capacity;
    }
}

typedef struct {
    char flags[8];
    int width, precision; /* the precision is negative if none is given */
    unsigned bits;        /* of an integer */
    char letter;
} Conversion;

static int parse_field(Call *call, uint64_t *cursor) {
    int64_t value = 0;
    if (read_char(call, *cursor) == '*') {
        ++*cursor;
        value = (int32_t)next_value(call, 4);
    }
    for (char c; (c = read_char(call, *cursor)) >= '0' && c <= '9'; ++*cursor)
        if (value >= 0 && value < MAX_FIELD_WIDTH) value = 10 * value + (c - '0');
    return value > MAX_FIELD_WIDTH ? MAX_FIELD_WIDTH : value < -MAX_FIELD_WIDTH ? -MAX_FIELD_WIDTH : value;
}

/* Parses what follows a '%'. The cursor is left on the conversion's letter. */
static Conversion parse_conversion(Call *call, uint64_t *cursor) {
    Conversion conversion = {.precision = -1, .bits = 32};
    char c;
    for (; (c = read_char(call, *cursor)) && strchr("#-+ 0", c); ++*cursor)
        if (!strchr(conversion.flags, c)) conversion.flags[strlen(conversion.flags)] = c;
    conversion.width = parse_field(call, cursor);
    if (read_char(call, *cursor) == '.') {
        ++*cursor;
        conversion.precision = parse_field(call, cursor);
    }
    for (; (c = read_char(call, *cursor)) && strchr("hlzjt", c); ++*cursor)
        conversion.bits = c != 'h' ? 64 : conversion.bits == 32 ? 16 : 8;
    conversion.letter = c;
    return conversion;
}

static void append_string(Call *call, Conversion conversion, int width) {
    Grid *grid = call->warp->grid;
    uint64_t address = next_value(call, 8);
    if (!address) return append(grid, "%*s", width, "(null)");
    int length = string_length(call, address, conversion.precision < 0 ? MAX_STRING : conversion.precision);
    if (width > length) append(grid, "%*s", width - length, "");
    for (int i = 0; i < length; i++) append(grid, "%c", read_char(call, address + i));
    if (-width > length) append(grid, "%*s", -width - length, "");
}

/* Returns false if printf has no such conversion. */
static bool append_conversion(Call *call, Conversion conversion) {
    Grid *grid = call->warp->grid;
    char letter = conversion.letter, format[16];
    if (!letter || !strchr("diouxXeEfFgGaAcsp%", letter)) return false;
    bool integer = strchr("diouxX", letter);
    snprintf(format, sizeof format, "%%%s*.*%s%c", conversion.flags, integer ? "ll" : "", letter);
    int width = conversion.width > 0 && strchr(conversion.flags, '-') ? -conversion.width
                                                                      : conversion.width;
    if (integer) {
        uint64_t value = next_value(call, conversion.bits == 64 ? 8 : 4) & low_bits(conversion.bits);
        if (strchr("di", letter)) value = extend(value, UINT64_C(1) << (conversion.bits - 1));
        append(grid, format, width, conversion.precision, (unsigned long long)value);
    } else if (letter == 's') {
        append_string(call, conversion, width);
    } else if (letter == 'c') {
        append(grid, "%*c", width, (unsigned char)next_value(call, 4));
    } else if (letter == 'p') {
        append(grid, "%*p", width, (void *)(uintptr_t)next_value(call, 8));
    } else if (letter == '%') {
        append(grid, "%%");
    } else {
        append(grid, format, width, conversion.precision, double_from_bits(next_value(call, 8)));
    }
    return true;
}

static void format_text(Call *call, uint64_t cursor) {
    for (char c; (c = read_char(call, cursor)); cursor++) {
        uint64_t end = cursor + 1;
        if (c == '%' && append_conversion(call, parse_conversion(call, &end))) cursor = end;
        else append(call->warp->grid, "%c", c);
    }
}

/* Unlike C's printf, it returns the number of arguments, or -1 for a null format. */
static void print(Warp *warp, const Instruction *in, Lanes lanes) {
    Grid *grid = warp->grid;
    FOR_EACH_LANE(lane, lanes) {
        Call call = {.warp = warp, .in = in, .lane = lane};
        uint64_t format = argument(&call, 0);
        call.list = argument(&call, 1);
        grid->text_length = 0;
        if (format) format_text(&call, format);
        if (grid->text_length && grid->launch.print)
            grid->launch.print(grid->launch.context, grid->text, grid->text_length);
        give_result(&call, format ? call.consumed : -1);
    }
}

static void copy_string(const Call *call, unsigned index, char text[ASSERTION_PART]) {
    uint64_t address = argument(call, index);
    size_t length = address ? string_length(call, address, ASSERTION_PART - 1) : 0;
    for (size_t i = 0; i < length; i++) text[i] = read_char(call, address + i);
    text[length] = '\0';
}

static void fail_assertion(Warp *warp, const Instruction *in, Lanes lanes) {
    Call call = {.warp = warp, .in = in, .lane = first_lane(lanes)};
    char condition[ASSERTION_PART], file[ASSERTION_PART], function[ASSERTION_PART];
    copy_string(&call, 0, condition);
    copy_string(&call, 1, file);
    copy_string(&call, 3, function);
    const uint32_t *block = warp->block->id;
    ptx_stop(warp->grid, PTX_RUN_ASSERT,
             "%s:%u: %s: block: [%u,%u,%u], thread: [%u,%u,%u] Assertion `%s` failed.", file,
             (unsigned)argument(&call, 2), function, block[0], block[1], block[2],
             (unsigned)warp->thread_id[0][call.lane], (unsigned)warp->thread_id[1][call.lane],
             (unsigned)warp->thread_id[2][call.lane], condition);
}

Handler *ptx_find_builtin(const char *name) {
    return !strcmp(name, "vprintf") ? print : !strcmp(name, "__assertfail") ? fail_assertion : NULL;
}
