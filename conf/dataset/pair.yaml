# Two text files, each a count and then that many numbers.
name: pair
x: null
y: null
