"""Enqueues the tasks, then drains them in this process: faster than Huey's own consumer."""

import sys

from huey import SqliteHuey

huey = SqliteHuey(filename="huey.db", fsync=sys.argv[2] == "fsync")
done = []


@huey.task()
def empty(number):
    done.append(number)


for number in range(int(sys.argv[1])):
    empty(number)
while task := huey.dequeue():
    huey.execute(task)
assert len(done) == int(sys.argv[1])
