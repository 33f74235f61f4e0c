/* RocksDB, behind worker threads that each serve one connection of an agent's. */
#pragma once

#define STORE_MAX_LINE 4096

/* Both give NULL, or RocksDB's or the loader's reason. */
const char *store_open(const char *library, const char *folder);
/* Keys are eight decimal digits. */
const char *store_fill(unsigned keys, unsigned value_bytes);
/* Returns only if the listener fails. */
void store_serve(int listener);
