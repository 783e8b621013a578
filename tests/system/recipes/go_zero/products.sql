CREATE TABLE products (
    id BIGINT NOT NULL,
    category_id BIGINT NOT NULL,
    slug VARCHAR(100) NOT NULL,
    price INT NOT NULL,
    PRIMARY KEY (id),
    UNIQUE KEY slug (slug),
    UNIQUE KEY in_category (category_id, slug)
);
