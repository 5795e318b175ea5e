charge()
