from topklab.lab.studies.routing import table

if __name__ == "__main__":
    print(table())
