# Changes old files with the usual tools, and prints what it then sees.
set -eu
echo more >>notes.txt
sed -i s/old/edited/ log.txt
cp -a run copy
mv run/samples run/kept
mv copy/model.pt model.pt
rm -r copy
mkdir -p new/deep
ln -sfn new/deep latest
ln notes.txt latest/hard
mkfifo new/pipe
echo piped >new/pipe &
cat new/pipe
(cd latest && pwd -P && /bin/pwd && ls .. ../.. && cat ../../log.txt && touch ../../touched)
tar cf runs.tar run
rm -rf run
tar xf runs.tar
truncate -s 2 features.dat
chmod 500 run
cp /bin/echo new/say
PATH="$PATH:new" env say hello
printf '#!/bin/sh\ncat "$(dirname "$0")/../notes.txt"\n' >new/show
chmod +x new/show
env -i new/show
echo hidden >/dev/null
find . -printf '%p %y %m %l\n' | sort
grep -r '' --exclude=runs.tar --exclude=say -I . | sort
realpath latest/hard
echo *
