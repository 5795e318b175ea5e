def charge():
    return False
