# @package _global_
# SQLite serves recurring reports, long and short ones, over five tables in memory.
workload:
  name: reports
  seconds: 64
  # A client repeats each report's query for its share of a cycle of 7 s, given in hundredths of a
  # second. Each table has 1 MiB.
  command: |
    set -e
    folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT; trap exit TERM
    mkfifo "$folder/queries" "$folder/answers"
    sqlite3 -bail :memory: <"$folder/queries" >"$folder/answers" &
    exec 3>"$folder/queries" 4<"$folder/answers"
    ask() { echo "$1" >&3; read -r answer <&4; }
    clock() { IFS='. ' read -r whole part rest </proc/uptime; now=$((whole * 100 + 1$part)); }
    for table in sales stock orders audit visits; do
      ask "create table $table as select value % 50 as shop, random() % 1000 as amount,
        zeroblob(900) as details from generate_series(1, 1100); select 1;"
    done
    clock; due=$now
    report() {
      due=$((due + $2))
      while clock; [ $now -lt $due ]; do ask "select sum(amount) from $1 where shop = $now % 50;"; done
    }
    while :; do
      report sales 240; report stock 40; report orders 180; report audit 40; report visits 200
    done

pages:
  process: sqlite3
  scan_ms: 40
