from topklab.lab.studies.overhead import table

if __name__ == "__main__":
    print(table())
