# Six clients insert into one SQLite database, and query it.
name: sqlite
seconds: 30
job: |
  set -e
  folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT; trap exit TERM
  sqlite3 "$folder/db" 'pragma journal_mode=wal; create table t(k, v); create index i on t(k)'
  for client in 1 2 3 4 5 6; do
    yes 'insert into t select random() % 999, hex(randomblob(40)) from generate_series(1, 20);
      select count(*), max(v) from t where k > random() % 999;' |
      head -n 40 | sqlite3 -cmd '.timeout 60000' "$folder/db" &
    clients="$clients $!"
  done
  for client in $clients; do wait $client; done
loops:
  - [sh, -c, "${...job}"]
