assert reflexes()
