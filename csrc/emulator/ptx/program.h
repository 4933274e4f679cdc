/* A decoded module: what parse/ builds and run/ executes. */
#ifndef GPUISO_EMULATOR_PTX_PROGRAM_H
#define GPUISO_EMULATOR_PTX_PROGRAM_H

#include "ptx/ptx.h"
#include "ptx/storage.h"
#include "ptx/types.h"

/* Generic addresses: each space but the global one shows through a 4 GiB window. */
#define WINDOW_SIZE (UINT64_C(1) << 32)
#define SHARED_WINDOW PTX_GLOBAL_LIMIT
#define LOCAL_WINDOW (SHARED_WINDOW + WINDOW_SIZE)
#define PARAM_WINDOW (LOCAL_WINDOW + WINDOW_SIZE)
#define CODE_WINDOW (PARAM_WINDOW + WINDOW_SIZE)
/* A cooperative grid's workspace: a global address that no allocation has. */
#define WORKSPACE_ADDRESS (PTX_GLOBAL_LIMIT - WINDOW_SIZE / 2)

enum {
    /* Function parameters live on the stack. It starts above any kernel parameter's offset, so a
     * .param address tells which kind it is. */
    STACK_START = 0x10000,
    STACK_LIMIT = 512 * 1024,
    RANK_SHIFT = 24,       /* a shared address holds its block's rank in the cluster from here up */
    FUNCTION_SPACING = 16, /* between function addresses in CODE_WINDOW */
    MAX_SOURCES = 5,       /* of any instruction that lanes meet at */
};

/* Every frame starts with these rows; the function's registers follow. */
enum { ROW_SINK, ROW_STACK_TOP, ROW_RETURN, ROW_CALLER, FIRST_REGISTER };

typedef enum {
    SPACE_GENERIC, SPACE_GLOBAL, SPACE_CONST, SPACE_SHARED, SPACE_LOCAL, SPACE_PARAM,
} Space;

static inline uint64_t window_of(Space space) {
    return space == SPACE_SHARED  ? SHARED_WINDOW
           : space == SPACE_LOCAL ? LOCAL_WINDOW
           : space == SPACE_PARAM ? PARAM_WINDOW
                                  : 0;
}

typedef enum {
    OPERAND_ABSENT,    /* reads as zero */
    OPERAND_REGISTER,  /* row `index` */
    OPERAND_VECTOR,    /* `value` rows from `index` on; only in calls and their formals */
    OPERAND_NEGATED,   /* the complement of the predicate in row `index` */
    OPERAND_DISPLACED, /* row `index`, plus `value` */
    OPERAND_IMMEDIATE, /* `value`; for a label, its pc */
    OPERAND_SPECIAL,   /* special register `index` */
    OPERAND_GLOBAL,    /* the address of module variable `index`, plus `value` */
    OPERAND_SHARED,    /* the address of shared variable `index`, plus `value` */
    OPERAND_FRAME,     /* the frame's address, plus `value`; `index` is the variable's size */
} OperandKind;

/* A register holds its value zero-extended from `bits`, and every operand reads that way. */
typedef struct {
    uint8_t kind, bits;
    uint32_t index;
    uint64_t value;
} Operand;

static inline unsigned element_size(const Operand *operand) { return (operand->bits + 7u) / 8; }

static inline unsigned element_count(const Operand *operand) {
    return operand->kind == OPERAND_VECTOR ? operand->value : 1;
}

/* Of an argument, a result or a formal. */
static inline unsigned operand_size(const Operand *operand) {
    if (operand->kind == OPERAND_FRAME) return operand->index;
    return element_size(operand) * element_count(operand);
}

typedef enum { ROUND_NEAREST, ROUND_ZERO, ROUND_DOWN, ROUND_UP, ROUND_AWAY } Rounding;

/* A comparison is the set of relations for which it holds. */
enum { LESS = 1, EQUAL = 2, GREATER = 4, UNORDERED = 8 };

typedef enum {
    OP_NONE, OP_AND, OP_OR, OP_XOR, OP_ADD, OP_MIN, OP_MAX, OP_INC, OP_DEC, OP_EXCH, OP_CAS, OP_POPC,
} Operation;

enum {
    FLAG_FTZ = 1 << 0,
    FLAG_SAT = 1 << 1,
    FLAG_SATFINITE = 1 << 2,
    FLAG_RELU = 1 << 3,
    FLAG_NAN = 1 << 4,
    FLAG_ABS = 1 << 5,
    FLAG_XORSIGN = 1 << 6,
    FLAG_CARRY_OUT = 1 << 7,
    FLAG_STRONG = 1 << 8, /* volatile, or with a memory order: other threads may be racing */
    FLAG_CACHE_POLICY = 1 << 9,
    FLAG_TRANSPOSE = 1 << 10,
    FLAG_CLAMP = 1 << 11,
    FLAG_CLUSTER = 1 << 12, /* shared::cluster */
};

/* Where control may go next: on to the following instruction, or to the last operand. */
enum { FLOW_ON = 1, FLOW_JUMPS = 2 };

/* What an instruction is to the accumulators of an unfinished wgmma; see ops/wgmma.c. */
enum { ROLE_NONE, ROLE_MOVE, ROLE_ADD };

typedef uint32_t Lanes; /* a bit for each lane of a warp */
typedef struct Warp Warp;
typedef struct Instruction Instruction;
typedef void Handler(Warp *warp, const Instruction *in, Lanes lanes);

struct Instruction {
    Handler *run;
    const Operand *operands; /* destinations, then sources; vectors are flattened */
    uint64_t mask;           /* the bits of `type` */
    uint64_t sign;           /* its sign bit if it is a signed integer, else 0 */
    union {
        const struct Product *product; /* of a tensor-core instruction */
        Handler *wrapped;              /* see ptx_guard_accumulators */
    };
    uint32_t line;
    uint32_t rank;  /* lanes at a lower one run first; see parse/ranks.c */
    uint32_t guard; /* the guard predicate's row, or ROW_SINK for none */
    uint16_t operand_count, dest_count;
    uint16_t flags;
    bool guard_negated;
    bool precedes_wait; /* a wgmma.wait_group can follow; set only where there is a product */
    uint8_t flow, role;
    uint8_t type, source_type; /* the first type named, and the second (or the first again) */
    uint8_t variant;           /* see Form.modifiers */
    uint8_t rounding, comparison, operation, space, vector;
    uint8_t used_bytes; /* of a load that was widened: how many, up to the last that matters */
};

typedef struct PtxFunction {
    const char *name;
    const PtxModule *module;
    const Operand *formals; /* results, then parameters */
    uint32_t result_count, formal_count;
    uint32_t entry_pc, row_count, frame_bytes, frame_align;
    bool is_kernel, defined;
    Handler *builtin; /* runs in place of a body, on the caller's operands */
    const char *refusal;

    /* Kernels only: where the shared variables that it reaches lie. */
    const struct SharedSlot *shared_slots;
    uint32_t shared_slot_count, dynamic_shared_start;
} Function;

typedef struct SharedSlot {
    uint32_t variable, offset;
} SharedSlot;

typedef struct {
    uint64_t size; /* 0 for an .extern array, which is the dynamic shared memory */
    uint32_t align;
} SharedVariable;

typedef struct {
    PtxVariable info;
    uint64_t address;
} Variable;

/* `length` bytes of a variable's initial value: the next ones of PtxModule.initial_bytes. */
typedef struct {
    uint32_t variable;
    uint64_t offset, length;
} InitialRun;

/* `size` bytes of a variable's initial value: an address, shifted right by `shift` bits. */
typedef struct {
    uint32_t variable;
    uint8_t size, shift;
    uint64_t offset;
    Operand address;
} Relocation;

struct PtxModule {
    Arena arena;
    VECTOR(Instruction) code;
    VECTOR(Function *) functions;
    VECTOR(PtxKernel) kernels;
    Map kernel_names; /* to PtxKernel */
    VECTOR(Variable) variables;
    VECTOR(SharedVariable) shared;
    VECTOR(uint8_t) initial_bytes;
    VECTOR(InitialRun) initial_runs;
    VECTOR(Relocation) relocations;
};

/* One way to write an instruction. The tables of forms in ops/ are the instruction set. */
typedef struct {
    const char *opcode;
    /* Groups of alternatives, such as "lo|hi sat?"; a group that ends in '?' is optional. They
     * may come in any order. Instruction.variant is the position chosen in the first group,
     * counted from 1 if that is optional. */
    const char *modifiers;
    TypeSet types, source_types; /* empty where the mnemonic names no such type */
    /* A letter for each operand; destinations are capitals.
     *   t  of the type           s  of the source type     w  twice as wide as the type
     *   u  32 bits               q  64 bits                p  a predicate
     *   r  like s (R: like t), but the register may be wider
     *   v  as many of the type as the vector modifier says; the registers may be wider
     *   m  as many 32-bit values as the vector modifier says
     *   x  one value of the type, or a list of its equal parts
     *   a  an address in brackets       n  of any width            l  a label
     *   j  a list of branch targets     c  all the operands of a call
     *   h  a cache policy, if the mnemonic asks for one
     *   y  like u, but a byte selector after it is out of scope
     *   i  an integer constant          k  a constant count of registers
     *   b  the addresses and sizes of an asynchronous copy
     *   e  all the operands of a matrix product            f  a fragment of a matrix
     *   |  an optional second destination, a predicate      ?  the next operand is optional */
    const char *operands;
    Handler *run; /* NULL if the form is out of scope */
    uint8_t min_sm;
} Form;

/* Each table ends with a zeroed form. */
extern const Form ptx_integer_forms[], ptx_bit_forms[], ptx_float_forms[], ptx_compare_forms[],
    ptx_convert_forms[], ptx_memory_forms[], ptx_atomic_forms[], ptx_collective_forms[],
    ptx_barrier_forms[], ptx_mbarrier_forms[], ptx_matrix_forms[], ptx_control_forms[],
    ptx_cluster_forms[], ptx_copy_forms[], ptx_warpgroup_forms[];

/* What the parser needs from ops/ besides the forms. */
Handler ptx_branch, ptx_return, ptx_do_nothing, ptx_load_used_bytes;
Handler *ptx_find_builtin(const char *name);
bool ptx_find_special(Name name, uint32_t *index);
bool ptx_find_special_element(Name vector, unsigned element, uint32_t *index);

#endif
