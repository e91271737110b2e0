# @package _global_
# Test your gene, or a folder of genes, for selection (alignment= tree=; 'models=[busted,relax,fel,meme,m8,...]')
study: genes
models: [busted, meme]
