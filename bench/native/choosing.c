/* The nanoseconds that the policy takes for one turn, when every tenant is always waiting. */
#include <stdio.h>
#include <stdlib.h>

#include "core/backoff.h"
#include "core/shares.h"

enum { TURNS = 2000000, LENGTHS = 4093 };

int main(int argc, char **argv) {
    size_t count = argc > 1 ? (size_t)atoi(argv[1]) : 10;
    static double lengths[LENGTHS];
    gi_shares shares = {0};
    gi_share *tenants = calloc(count, sizeof *tenants);
    for (size_t i = 0; i < LENGTHS; i++)
        lengths[i] = GI_TURN_SECONDS * (0.5 + drand48());
    for (size_t i = 0; i < count; i++) {
        if (!tenants || !gi_shares_add(&shares, &tenants[i], 1 + (double)(i % 7))) return 1;
        gi_shares_ask(&shares, &tenants[i]);
    }
    double start = gi_now();
    for (size_t turn = 0; turn < TURNS; turn++) {
        gi_share *next = gi_shares_next(&shares);
        unsigned launches = gi_shares_grant(&shares, next);
        gi_shares_withdraw(&shares, next);
        gi_shares_ask(&shares, next);
        double estimate = gi_shares_end(&shares, next, launches);
        gi_shares_finish(&shares, next, launches, estimate, lengths[turn % LENGTHS], 0);
    }
    printf("%f\n", 1e9 * (gi_now() - start) / TURNS);
    return 0;
}
