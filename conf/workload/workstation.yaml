# Everyday programs side by side: a compiler, searches, a compressed backup, a database and a log.
name: workstation
script: lakeml.collect.warmup.warmed_up
seconds: 40
loops:
  - - sh
    - -ec
    - | # Compile small C files.
      for header in $(shuf -n 3 -e stdio stdlib string signal pthread unistd time fcntl); do
        printf '#include <%s.h>\nint main(void) { return 0; }\n' $header | gcc -c -x c -o /dev/null -
      done
  - - sh
    - -ec
    - | # Search headers, and rank their words.
      cd /usr/include/linux
      grep -rc "$(shuf -n 1 -e struct define enum)" netfilter
      cat $(ls if_*.h | shuf -n 8) | tr -cs a-z_ '\n' | sort | uniq -c | sort -n | tail
      sleep 0.3
  - - sh
    - -ec
    - | # Back up a folder, and check the archive.
      archive=$(mktemp); trap 'rm "$archive"' EXIT; trap exit TERM
      tar -c -C /usr/include asm-generic netinet | zstd > "$archive"
      zstd -dc "$archive" | tar -t
      sleep 0.5
  - - sh
    - -ec
    - | # Serve a database's requests, which come in bursts, and watch their log.
      folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT; trap exit TERM; cd "$folder"
      sqlite3 db 'create table t(k integer primary key, v);
        insert into t select value, hex(randomblob(100)) from generate_series(1, 2000)'
      for burst in $(seq 12); do
        for key in $(shuf -i 1-2000 -n "$(shuf -i 1-8 -n 1)"); do
          echo "select * from t where k = $key; update t set v = lower(v) where k = $key / 2;"
        done | tee -a log
        tail -n 5 log | cksum >&2
        sleep "0.$(shuf -n 1 -e 02 05 1 3)"
      done | sqlite3 -cmd 'pragma cache_size = 8' db
