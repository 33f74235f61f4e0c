# A small server: Redis and SQLite answer their clients, beside a compressor and a build.
name: services
seconds: 40
loops:
  - - sh
    - -ec
    - | # Redis, with a client that counts and one that sorts a list.
      folder=$(mktemp -d); trap 'rm -r "$folder"' EXIT; trap exit TERM; cd "$folder"
      ln -s "$(command -v redis-check-rdb)" redis-server # Debian's redis-tools has it by this name.
      ./redis-server --port 0 --unixsocket socket --save '' &
      until [ -S socket ]; do kill -0 $!; sleep 0.2; done
      redis-cli -s socket rpush scores $(shuf -i 1-500)
      redis-cli -s socket -r -1 -i 0.1 sort scores limit 0 10 &
      redis-cli -s socket -r -1 -i 0.02 incr visits
  - - bash
    - -ec
    - | # SQLite gets lookups and some scans at random times, and its answers are filtered and logged.
      exec 3<> <(:)
      {
        echo 'create table t(k integer primary key, v);
          insert into t select value, hex(randomblob(20)) from generate_series(1, 2000);'
        while ! read -r -t "0.0$((RANDOM % 4 + 1))" -u 3; do
          key=$((RANDOM % 2000))
          if ((RANDOM % 4)); then where="k = $key"; else where="v like '%$key%'"; fi
          echo "select count(*), max(v) from t where $where;"
        done
      } | sqlite3 | grep --line-buffered -v '^0' | zstd
  - [sh, -ec, "cat /sys/kernel/btf/vmlinux | xz -1 -T1 | sha256sum; sleep 0.5"]
  - [sh, -ec, "echo '#include <stdio.h>' | gcc -c -x c -o /dev/null -; sleep 1"]
