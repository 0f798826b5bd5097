from crawler import Batch, Task


class Empty(Batch):
    name = "empty"

    def start(self):
        return (Task(number) for number in range(int(self.tasks)))

    def process(self, task):
        return None
